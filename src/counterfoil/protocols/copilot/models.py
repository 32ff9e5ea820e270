"""Which model a session uses, and the tokens that a host supplies for it."""

from counterfoil.protocols.copilot.base import Confidential, Message, SessionParams
from counterfoil.protocols.copilot.server import Model


class SwitchModelParams(SessionParams):
    model_id: str
    reasoning_effort: str | None = None


class ModelSwitched(Message):
    model_id: str


class CurrentModel(Message):
    model_id: str | None = None
    reasoning_effort: str | None = None


class EffortParams(SessionParams):
    reasoning_effort: str


class EffortSet(Message):
    reasoning_effort: str


class SessionModels(Message):
    list: list[Model]


class ProviderTokenParams(SessionParams):
    provider_name: str


class ProviderToken(Confidential):
    token: str
