def create_evaluate_runner(cli, vgg_file):
    """Return a function that runs `stylekit evaluate` at 64 pixels, with the random VGG."""

    def run_evaluate(arguments, exit_code=0):
        return cli(f"evaluate {arguments} --size 64 --vgg {vgg_file}", exit_code=exit_code)

    return run_evaluate
