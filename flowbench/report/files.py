def write_report(runs, out):
    (out / "report.html").write_text("")
