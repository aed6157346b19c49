"""The explorer's runs and answers as JSON: a file of saved runs, with more beside them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from perfkit.config import Config
from perfkit.results.formats import run_json
from perfkit.results.page import Answer
from perfkit.results.runs import Runs
from perfkit.widgets.actions import Entry, Reply


def to_dict(rows: Sequence[Entry], replies: Mapping[str, Reply]) -> dict[str, Any]:
    answers = {
        name: {
            "answer": reply.answer.to_dict(),
            "config": reply.config and reply.config.to_dict(),
            "chosen": reply.chosen,
        }
        for name, reply in replies.items()
    }
    runs = json.loads(run_json.dumps(Runs(row.run for row in rows)))
    beside = {"code": [row.code for row in rows], "chosen": [row.chosen for row in rows]}
    return {**runs, **beside, "answers": answers}


def from_dict(data: Mapping[str, Any]) -> tuple[list[Entry], dict[str, Reply]]:
    runs = [run_json.run_from(run) for run in data.get("runs", ())]
    chosen = data.get("chosen", [None] * len(runs))
    rows = [Entry(*row) for row in zip(runs, data.get("code", ()), chosen, strict=True)]
    replies = {}
    for name, each in data.get("answers", {}).items():
        config = each["config"] and Config(**each["config"])
        replies[name] = Reply(Answer.from_dict(each["answer"]), config, each.get("chosen"))
    return rows, replies
