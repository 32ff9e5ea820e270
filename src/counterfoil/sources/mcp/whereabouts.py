"""Which of a server's settings say where its effects go."""

import os
import re
from pathlib import Path

from counterfoil import rawjson
from counterfoil.operations.destinations import DIRECTORY, Whereabouts
from counterfoil.sources.mcp.endpoints import Endpoint, HttpEndpoint
from counterfoil.sources.mcp.redaction import (
    named_arguments,
    names_tenant,
    scrub,
    scrub_value,
)

# A server inherits our whole environment. Only these variables of it count as its destination.
_NAMES_A_DESTINATION = re.compile(
    r"""
      .*_(URL|URI|DSN|HOST|ENDPOINT|BUCKET|DATABASE|DB|DBNAME|SCHEMA|TENANT|TENANT_ID|PROJECT_ID)
    | .*_(ACCOUNT_ID|WORKSPACE_ID|TEAM_ID|CONNECTION_STRING|KEY_PREFIX|FILE_PATH)
    | (.*_)?(DB|DATABASE|POSTGRES|MYSQL|MONGO|MONGODB|REDIS|SMTP|IMAP)_(NAME|PORT|PATH|HOSTNAME)
    | PG(HOST|HOSTADDR|PORT|DATABASE|SERVICE) | KUBECONFIG | DOCKER_CONTEXT | GH_REPO | VAULT_ADDR
    | AWS_(PROFILE|REGION|DEFAULT_REGION) | GOOGLE_CLOUD_PROJECT | CLOUDSDK_CORE_PROJECT
    | AZURE_SUBSCRIPTION_ID | (APP|RAILS)_ENV
    """,
    re.VERBOSE,
)
# These fit the pattern above, and belong to the agent, the editor, the build or the platform.
_NAMES_SOMETHING_ELSE = re.compile(
    r"""
      (ANTHROPIC|OPENAI|GOOGLE_GEMINI|GEMINI|CLAUDE|CODEX|COPILOT|OPENCODE|COUNTERFOIL)_.*
    | (VSCODE|CURSOR|OTEL|SENTRY|DD|PIP|UV|NPM|CONDA|HF|CI|BUILD|JOB|RUN|ACTIONS|SSH|REMOTE)_.*
    | (ECS_CONTAINER|AWS_CONTAINER|VERCEL|RENDER|RAILWAY|HEROKU|PYTEST)_.* | .*_SERVICE_HOST
    | (.*_)?(SSL|TLS|CA|CERTS?|LOG)_(.*_)?FILE_PATH
    | (CIRCLE|BUILDKITE|TRAVIS|GITPOD|JUPYTERHUB|HOMEBREW|NVM|PYENV|CARGO|YARN|POETRY|CELERY)_.*
    | (AZURE_OPENAI|OPENROUTER|LITELLM|OLLAMA)_.* | (IDENTITY|MSI)_ENDPOINT | JUPYTER_SERVER_URL
    """,
    re.VERBOSE,
)
# `S3_KEY_PREFIX` has a secret's word in it, but its last word shows that it is a place.
_ENDS_AS_A_PLACE = re.compile(
    r".*(prefix|suffix|bucket|table|column|field|namespace|space|ring|vault|region|schema|index)",
    re.IGNORECASE,
)


def whereabouts_of(endpoint: Endpoint, project: str) -> Whereabouts:
    if isinstance(endpoint, HttpEndpoint):
        headers = {
            f"the header {name.lower()}": scrub(value)
            for name, value in endpoint.headers.items()
            if names_tenant(name)
        }
        return Whereabouts({"its URL": scrub(endpoint.url), **headers}, project)
    inherited = {name for name in os.environ if _names_a_destination(name.upper())}
    variables = {
        f"the variable {name}": _without_secrets(name, value)
        for name, value in endpoint.environment().items()
        if name in endpoint.env or name in inherited
    }
    arguments = [_without_secrets(*each) for each in named_arguments(endpoint.args)]
    settings = {
        "its command": endpoint.label,
        "its arguments": rawjson.dumps(arguments).decode(),
        DIRECTORY: str(Path(endpoint.cwd or ".").resolve()),
    }
    return Whereabouts(settings | variables, project)


def _names_a_destination(name: str) -> bool:
    return bool(_NAMES_A_DESTINATION.fullmatch(name)) and not _NAMES_SOMETHING_ELSE.fullmatch(name)


def _without_secrets(name: str, value: str) -> str:
    return scrub(value) if _ENDS_AS_A_PLACE.fullmatch(name) else scrub_value(name, value)
