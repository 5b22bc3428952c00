"""Benchmarks, one file each."""

from flowbench import Task, hookimpl
from flowbench_tasks.ask import Ask
from flowbench_tasks.chair import Chair
from flowbench_tasks.chartqa import ChartQA, ChartQAChainOfThought
from flowbench_tasks.coco import Coco
from flowbench_tasks.coco_objects import CocoObjects
from flowbench_tasks.countbench import CountBench
from flowbench_tasks.custom import Custom
from flowbench_tasks.demo import Demo
from flowbench_tasks.mmstar import MMStar
from flowbench_tasks.pairs import Pairs
from flowbench_tasks.pope import Pope
from flowbench_tasks.realworldqa import RealWorldQA
from flowbench_tasks.refcoco import RefCoco
from flowbench_tasks.seedbench2plus import SeedBench2Plus
from flowbench_tasks.star import Star
from flowbench_tasks.textvqa import TextVQA
from flowbench_tasks.vstar import VStar


@hookimpl
def flowbench_tasks() -> list[type[Task]]:
    return [
        Demo,
        Pairs,
        Custom,
        Ask,
        Pope,
        Chair,
        TextVQA,
        Coco,
        CocoObjects,
        ChartQA,
        ChartQAChainOfThought,
        VStar,
        Star,
        RealWorldQA,
        MMStar,
        SeedBench2Plus,
        CountBench,
        RefCoco,
    ]
