"""The federation as a Flower app: a SuperLink runs the server, and a SuperNode on each user's machine a client."""

import logging
import time
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.logger import FLOWER_LOGGER
from flwr.serverapp import Grid, ServerApp

from edgekit.errors import EdgekitError
from edgekit.formats.records import parse
from edgekit.formats.run_folder import RUN
from edgekit.train.options import StressOptions
from edgekit.train.stress import server
from edgekit.train.stress.client import Agreement, Client, Reply, Weights

server_app, client_app = ServerApp(), ClientApp()


def _content(facts: dict[str, Any], weights: Weights) -> RecordDict:
    return RecordDict({"facts": ConfigRecord(facts), "weights": ArrayRecord(list(weights))})


def _opened(message: Message) -> Reply:
    content = message.content
    return Reply(dict(content.config_records["facts"]), tuple(content.array_records["weights"].to_numpy_ndarrays()))


def _answer(message: Message, context: Context) -> Message:
    """Why a client failed stays in its own log, since the cause can quote a reading."""
    try:
        request = _opened(message)
        config = context.node_config
        client = Client(Path(str(config["data"])), Path(str(config["output"])))
        agreement = Agreement.from_json(request.facts["agreement"])
        reply = client.answer(message.metadata.message_type, agreement, request.weights, request.facts["round"])
    except Exception:
        FLOWER_LOGGER.exception("This client cannot answer. Its --node-config needs data='FILE' output='RUN'.")
        return Message(Error(0, "see the client's own log"), reply_to=message)
    return Message(_content(reply.facts, reply.weights), reply_to=message)


for register in (client_app.query, client_app.train, client_app.evaluate):
    register()(_answer)


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    config = dict(context.run_config)
    output = str(config.pop("output"))
    users = int(config.pop("users"))
    timeout = float(config.pop("timeout"))
    options = parse(StressOptions, config)
    if not output or options.model == "all":
        raise EdgekitError("--run-config needs output='RUN' and a single model")
    log = logging.getLogger("edgekit")
    log.handlers = FLOWER_LOGGER.handlers
    log.setLevel(logging.INFO)
    while len(list(grid.get_node_ids())) < users:
        time.sleep(1)

    def ask(kind: str, agreement: Agreement, weights: Weights, round_: int) -> list[Reply]:
        """A client that fails or is late sits this round out."""
        facts = {"agreement": agreement.to_json(), "round": round_}
        messages = [Message(_content(facts, weights), node, kind) for node in grid.get_node_ids()]
        replies = [_opened(reply) for reply in grid.send_and_receive(messages, timeout=timeout) if reply.has_content()]
        if len(replies) < len(messages):
            log.warning(f"{len(messages) - len(replies)} of {len(messages)} clients did not answer")
        return replies

    with RUN.create(Path(output)) as stage:
        server.conclude(ask, server.federate(ask, server.agree(ask, options)), stage, Path(output).name)
