"""Which model a session uses."""

from msgspec.structs import replace

from counterfoil.protocols.copilot import models
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError, SessionParams
from counterfoil.protocols.copilot.events import ModelChanged
from counterfoil.protocols.copilot.server import Model
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.methods.lifecycle import change_settings
from counterfoil.sessions.providers import model_from_environment


@serves("session.model.getCurrent")
async def current(line: ClientLine, params: SessionParams) -> models.CurrentModel:
    session = line.session(params.session_id)
    return models.CurrentModel(session.model.name, session.settings.reasoning_effort or None)


@serves("session.model.switchTo")
async def switch(line: ClientLine, params: models.SwitchModelParams) -> models.ModelSwitched:
    """The effort was chosen for the old model, and the new one may refuse it, so it is not kept."""
    session, name, effort = (
        line.session(params.session_id),
        params.model_id,
        params.reasoning_effort,
    )
    if not name.strip():
        raise RequestError("modelId must name a model.", INVALID_PARAMS)
    before = session.model.name

    def changed() -> SessionSettings:
        if name == before:
            return SessionSettings(model=name, reasoning_effort=effort)
        provider = session.settings.provider  # Its wireModel is a name of the old model.
        provider = provider and replace(provider, wire_model=None)
        return SessionSettings(model=name, reasoning_effort=effort or "", provider=provider)

    await change_settings(line, session.id, changed)
    session.emit(ModelChanged(name, before, session.settings.reasoning_effort or None))
    return models.ModelSwitched(name)


@serves("session.model.setReasoningEffort")
async def set_effort(line: ClientLine, params: models.EffortParams) -> models.EffortSet:
    given = SessionSettings(reasoning_effort=params.reasoning_effort)
    await change_settings(line, params.session_id, lambda: given)
    return models.EffortSet(params.reasoning_effort)


@serves("session.model.list")
async def list_models(line: ClientLine, params: SessionParams) -> models.SessionModels:
    """The session's own and the default. Any other that the provider has can be switched to."""
    names = dict.fromkeys([line.session(params.session_id).model.name, model_from_environment()])
    return models.SessionModels([Model.named(name) for name in names if name])
