"""The display of the current step in a real kernel."""

from jupyter_client.manager import run_kernel

CELL = """
from npubook.workflow.progress import report_step
with report_step("generating tests"):
    pass
"""


def list_displayed_texts(client, is_interactive):
    messages = []
    client.execute_interactive(CELL, allow_stdin=is_interactive, output_hook=messages.append, timeout=60)
    return [message["content"]["data"]["text/plain"] for message in messages if "display_data" in message["msg_type"]]


def test_step_is_displayed_until_it_ends_only_in_an_interactive_cell():
    with run_kernel(kernel_name="python3") as client:
        assert list_displayed_texts(client, is_interactive=True) == ["", "Generating tests...", ""]
        assert list_displayed_texts(client, is_interactive=False) == []
