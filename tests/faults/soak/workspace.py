"""The soak's workspace: every protocol in every mode that it has."""

from fixtures.ledger import PROTO, WSDL

CALL_TIMEOUT = 3.0
_ORDER = {
    "type": "object",
    "properties": {"key": {"type": "string"}, "count": {"type": "integer"}},
    "required": ["key"],
}
_QUERY = {"key": "${args.key}", "count": "${args.count}"}

ACTS = {
    "rest": {"input": _ORDER, "request": {"method": "POST", "path": "/act", "query": _QUERY}},
    "websocket": {"input": _ORDER, "request": {"send": [{"act": "${args.key}"}]}},
    "grpc": {"request": {"method": "ledger.Ledger/Act"}},
    "soap": {"request": {"operation": "Act"}},
    "graphql": {
        "request": {"query": "mutation ($key: String!) { act(key: $key) { key } }"},
        "output": {"select": "data.act"},
    },
}
FEEDS = {
    "sse": {
        "upstream": "rest",
        "input": _ORDER,
        "request": {"path": "/sse", "query": _QUERY},
        "output": {"select": "data"},
    },
    "lines": {"upstream": "rest", "input": _ORDER, "request": {"path": "/lines", "query": _QUERY}},
    "websocket": {
        "input": _ORDER,
        "request": {"send": [{"follow": "${args.key}", "count": "${args.count}"}]},
    },
    "grpc": {"request": {"method": "ledger.Ledger/Follow"}},
    "graphql": {
        "request": {
            "query": "subscription ($key: String!, $count: Int) "
            "{ follow(key: $key, count: $count) { key link n bad } }"
        },
        "output": {"select": "data.follow"},
    },
}


def operations(retention):
    """Return the operations, each named `MODE_PROTOCOL`."""

    def run_as(mode, name, base, **execution):
        kept = {} if mode == "window" else {"retention": retention}
        execution = {"mode": mode, "timeout": CALL_TIMEOUT, **kept, **execution}
        return {
            "upstream": name,
            "description": "Part of the soak.",
            **base,
            "execution": execution,
        }

    def session(name, base, **streaming):
        usual = {
            "buffer_items": 300,
            "idle_timeout": retention,
            "reconnect": {"attempts": 20, "backoff": 0.05},
        }
        return run_as("session", name, base, streaming=usual | streaming)

    def job(name, base, **execution):
        return run_as("async_job", name, base, timeout=retention, **execution)

    found = {}
    for name, act in ACTS.items():
        found[f"unary_{name}"] = run_as("unary", name, act)
        found[f"job_{name}"] = job(name, act)
    for name, feed in FEEDS.items():
        found[f"window_{name}"] = run_as("window", name, feed, streaming={"window": 0.8})
        found[f"session_{name}"] = session(name, feed)
        if name != "graphql":  # a subscription cannot be a job
            found[f"collect_{name}"] = job(name, feed, transport="server_stream")
    summary = {"window": 0.8, "aggregation": "summary_plus_samples"}
    export = {"input": _ORDER, "request": {"method": "POST", "path": "/exports", "query": _QUERY}}
    duplex = FEEDS["websocket"]["request"] | {"input": _ORDER, "message": {"note": "${args.key}"}}
    bulk = {"request": {"path": "/bulk"}}
    return found | {
        "summary_sse": run_as("window", "sse", FEEDS["sse"], streaming=summary),
        "session_blocking": session("sse", FEEDS["sse"], overflow="block"),
        "session_once": session("lines", FEEDS["lines"], reconnect=None),
        "session_duplex": session("websocket", FEEDS["websocket"] | {"request": duplex}),
        "job_deferred": job("rest", export, job={"poll_interval": 0.3}),
        "bulk_cut": run_as("unary", "rest", bulk),
        "bulk_whole": run_as("unary", "rest", bulk | {"output": {"max_bytes": "4MiB"}}),
    }


def workspace(ports, retention, edition):
    """Return the workspace. Each edition changes every upstream, so that all are built anew."""
    http, socket = f"http://127.0.0.1:{ports['http']}", f"ws://127.0.0.1:{ports['websocket']}"
    upstreams = {
        "rest": {"url": http},
        "websocket": {"url": socket},
        "grpc": {"url": f"grpc://127.0.0.1:{ports['grpc']}", "proto": {"files": [PROTO.name]}},
        "soap": {"url": f"{http}/soap", "wsdl": WSDL.name},
        "graphql": {"url": f"{http}/graphql", "subscriptions": {"url": socket}},
    }
    marker = {"upstream": "rest", "description": "Names this edition.", "request": {"path": "/"}}
    return {
        "version": 1,
        "upstreams": {
            name: {"protocol": name, "headers": {"X-Edition": str(edition)}, **settings}
            for name, settings in upstreams.items()
        },
        "operations": {**operations(retention), f"edition_{edition}": marker},
        "limits": {"results_bytes": "4MiB"},
    }
