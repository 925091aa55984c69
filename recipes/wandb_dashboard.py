"""python recipes/wandb_dashboard.py ENTITY PROJECT

Saves ditto's dashboard layout as a view of that wandb project. It needs a wandb login.
"""

import argparse

from ditto.report.wandb_log import dashboard

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entity")
    parser.add_argument("project")
    arguments = parser.parse_args()
    print(dashboard(arguments.entity, arguments.project).save().url)
