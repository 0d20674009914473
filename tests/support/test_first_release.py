from tests.support.first_release import run_first_release


def test_the_child_process_imports_the_first_release(tmp_path):
    code = "from langgraph_validated_saver.storage import schema; print(schema.VERSION)"
    assert run_first_release(code, cwd=tmp_path) == "1"
