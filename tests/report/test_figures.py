from flowbench.report import figures
from flowbench.results.pieces import Curves, Series


def test_panels_of_one_quantity_share_a_scale_that_holds_them_all(monkeypatch):
    def panel(y_label, *values):
        series = [Series("a", list(values))]
        return Curves(title="", x=[0, 1], series=series, x_label="Layer", y_label=y_label)

    monkeypatch.setattr(figures, "saved_as", lambda figure, form: figure)
    drawn = figures.draw_charts([panel("%", 0, 75), panel("nats", 1, 2), panel("%", -100, 0)])
    first, other, last = (axes.get_ylim() for axes in drawn["png"].axes)
    assert first == last and first[0] < -100 and first[1] > 75
    assert 0 < other[0] < other[1] < 3


def test_a_figure_is_a_column_wide_with_arrows_and_no_title(monkeypatch):
    monkeypatch.setattr(figures, "saved_as", lambda figure, form: figure)
    lines = [Series("image->last", [-50, 900])]
    chart = Curves(title="Flow", x=[0, 1], series=lines, x_label="Layer", y_label="%", y_most=100)
    figure = figures.draw_charts([chart])["png"]
    assert figure.get_figwidth() == 3.25 and figure.axes[0].get_title() == ""
    assert figure.legends[0].get_texts()[0].get_text() == "image→last"
    assert 100 <= figure.axes[0].get_ylim()[1] < 120
