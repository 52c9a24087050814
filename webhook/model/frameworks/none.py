"""For a program that takes flags, such as vLLM. It gets only the variables that every task has."""

from webhook.model.framework import Framework

FRAMEWORK = Framework()
