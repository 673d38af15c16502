"""`barcast doctor`: which devices work, and the fix for what does not."""

import click


@click.command()
def command() -> None:
    """List the OpenCL devices, run the model on each, and name the fix for what fails."""
    from barcast.kernels import diagnosis
    from barcast.kernels.device import DeviceError

    try:
        devices = diagnosis.isolated(diagnosis.list_devices)
    except DeviceError as error:
        click.echo(f"The devices could not be listed: {error}.")
        devices = []

    working = []
    for index, (name, is_cpu) in enumerate(devices):
        click.echo(f"{'CPU' if is_cpu else 'GPU'}  {name}: ", nl=False)
        try:
            seconds = diagnosis.isolated(diagnosis.try_device, index)
        except DeviceError as error:
            click.echo(f"FAILS: {error}\n     {diagnosis.fix_for_failure(str(error), is_cpu)}")
        else:
            click.echo(f"works, {seconds * 1e6:,.0f} µs a bar")
            working.append(name)

    if all(is_cpu for _, is_cpu in devices) and (fix := diagnosis.fix_for_unseen_gpu()):
        click.echo(fix)
    if not working:
        causes = "".join(f"\n- {cause}" for cause in diagnosis.causes_of_no_device())
        raise click.ClickException(f"This machine has no usable OpenCL device.{causes}")
    if working[0] == devices[0][0]:
        click.echo(f"barcast uses {working[0]}. --device takes cpu, gpu, or part of another's name.")
    else:
        click.echo(f'Pass --device "{working[0]}", or set BARCAST_DEVICE to it.')
