"""Finds out from its source whether a task of lmms-eval sends answers to an outside service."""

import re
from pathlib import Path

_OUTSIDE = re.compile(
    r"llm_judge|llm_as_judge|gpt_eval|\b(from|import) (openai|anthropic|litellm|google\.gen\w*)\b"
    r"|\b(requests|httpx|session)\.post\b|\bAPI_(URL|KEY)\b|_API_KEY\b|\burlopen\b"
)


def calls_out(config: Path, package: Path) -> Path | None:
    """The first file that may, among the task's config, its includes, and the code they name.

    `package` is lmms-eval's folder. Nothing is imported, because importing can already connect.
    """
    files, seen = [config], set()
    while files:
        file = files.pop()
        if file in seen or not file.is_file():
            continue
        seen.add(file)
        text = re.sub(r"(?m)^\s*#.*", "", file.read_text(encoding="utf-8"))
        if _OUTSIDE.search(text):
            return file
        files += [
            file.parent / name
            for name in re.findall(r"""(?m)^["']?include["']?:\s*["']?([^\s"']+)""", text)
        ]
        modules = re.findall(r"!function\s+[\"']?([\w.+-]+)\.\w+", text)
        for module, names in re.findall(
            r"(?m)^\s*(?:from|import)\s+([\w.]+)(?:\s+import\s+(\([^)]*\)|.*))?", text
        ):
            modules += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
        for module in modules:
            inside = module.startswith(("lmms_eval.tasks.", "lmms_eval.verifiers"))
            path = (package.parent if inside else file.parent).joinpath(*module.split("."))
            files += [Path(f"{path}.py"), path / "__init__.py"]
        files = [path.resolve() for path in files]
    return None
