"""Writes the generated files of deploy/: `python -m deploy.generate`."""

from deploy.generate import kustomize, values_schema
from deploy.generate.helm import DEPLOY

# The schema goes first, because rendering the chart applies it.
for source in (values_schema, kustomize):
    for name, text in source.files().items():
        (DEPLOY / name).write_text(text)
