"""The flags that most people need. It imports nothing, so `--help` is instant; `--help-all` has to load torch."""

_DATA = """\
  MODEL                 A model's name on the hub, its folder, or an adapter's folder.
  --data SOURCE         Prompts, a server's log or texts: a file, a folder or a hub data set.
  --column NAME         The field to read, where ditto cannot tell.
  --tasks FILE          Your own prompts with right answers, to check.
  --prompts N           How many held-out prompts to measure on.
  --new-tokens N        The most tokens of an answer while measuring.
  --temperature X       Measure by sampling, and not greedily.
"""
_TRAINING = """\
  --out DIR             The run's folder. The same command resumes it.
  --config FILE         A YAML file of settings. Flags override it.
  --lora                Train an adapter, and not all weights.
  --merge               Also merge that adapter into a plain model.
  --widen               With --merge, cure through new neurons and change no old weight.
  --load-in-4bit        Hold the frozen weights in 4 bits.
  --max_steps N         How many updates to train for.
  --max-minutes X       End training after this long.
  --learning_rate X     By default it is chosen for the model.
"""
_END = """\
  --json                Print one JSON object in place of the tables.
  --help-all            Show every flag.
"""

SHORT_HELP = {
    "train": f"""usage: ditto train MODEL [--data SOURCE] --out DIR

{_DATA}{_TRAINING}  --dry-run             Only show the settings, and the time and memory needed.
{_END}""",
    "compare": f"""usage: ditto compare MODEL [--data SOURCE] --out DIR

{_DATA}{_TRAINING}  --methods NAME ...    Which methods to compare.
{_END}""",
    "evaluate": f"""usage: ditto evaluate MODEL [--data SOURCE], or ditto evaluate --endpoint URL [--data SOURCE]

{_DATA}  --endpoint URL        Measure an OpenAI-compatible server.
  --against MODEL       The model before training, for a verdict on what changed.
  --out DIR             A folder for results.json and report.html.
{_END}""",
}
