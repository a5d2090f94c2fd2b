from scripts.operator_table import PAGE, page


def test_the_operator_table_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run scripts/operator_table.py"
