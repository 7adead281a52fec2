"""stimlab selftest."""

from stimlab.cli.flags import DeviceOption
from stimlab.errors import StimlabError
lazy from stimlab.models import selftest
lazy from stimlab.models.engine.loader import describe_device, select_device
lazy from stimlab.service.settings import Settings
lazy from stimlab.terminal import start_logging, stdout_console


def run_selftest(device: DeviceOption = None) -> None:
    """Check this machine's accuracy and speed, with the starter ensemble."""
    start_logging()  # the log gives the reason if a GPU cannot use the stacked engine
    selected_device = select_device(Settings.load(device).device)
    stdout_console.print(f"Device    {describe_device(selected_device)}", soft_wrap=True)
    result = selftest.run_selftest(selected_device)
    lines = [
        f"Engine    {result.engine}",
        f"Accuracy  {'passed' if result.is_accurate else 'FAILED'}: the largest error against "
        f"float64 is {result.max_error_bits:.6f} bits (limit {selftest.TOLERANCE_BITS})",
        f"Speed     {result.plain_seconds / result.seconds:.1f} times plain PyTorch, on "
        f"{result.stimulus_count} stimuli of a 2 x 2 design and {result.model_count} "
        f"{'model' if result.model_count == 1 else 'models'}",
        f"          {result.seconds:.3g} s against {result.plain_seconds:.3g} s in batches of "
        f"{result.plain_batch_size}",
    ]
    stdout_console.print("\n".join(lines), soft_wrap=True)
    if not result.is_accurate:
        remedy = "Reinstall PyTorch" if selected_device.type == "cpu" else "Use --device cpu"
        raise StimlabError(
            f"Results from {selected_device} are not accurate to {selftest.TOLERANCE_BITS} bits. "
            f"{remedy}, and run the self-test again before you score stimuli."
        )
