"""Check `vllm serve` of vLLM 0.7, whose engine is in the server's process on Windows."""

import ipaddress

import api
import harness
import reference
import shutdown
from harness import require
from server import Server

GRAMMARS = ("outlines", "lm-format-enforcer")


def _json_object(server: Server) -> None:
    text = server.choice(
        "/v1/chat/completions",
        messages=[{"role": "user", "content": "Name a city."}],
        response_format={"type": "json_object"},
        temperature=0,
        max_tokens=4,
    )["message"]["content"]
    require(text.lstrip()[:1] in ("{", "[", '"'), f"{text!a} does not start as JSON")


def check() -> dict[str, object]:
    facts: dict[str, object] = {"device": harness.prepare()}
    with Server("--return-tokens-as-token-ids") as server:
        answers = reference.greedy_answers()
        server.wait_until_ready()
        exposed = [a for a in server.listeners() if not ipaddress.ip_address(a[0]).is_loopback]
        require(not exposed, f"these sockets listen beyond loopback: {exposed}")
        for request in api.REQUESTS:
            request(server, answers)
            print("passed:", request.__name__, flush=True)
        for grammar in GRAMMARS:
            api.json_schema(server, guided_decoding_backend=grammar)
        require("Falling back" not in server.log, "a grammar backend was replaced by another")
        api.json_schema(server)  # the default, xgrammar, is absent and must be replaced
        _json_object(server)
        require("Logging error" not in server.log, "a log line could not be written")
        seconds = shutdown.wait_until_gone(
            server, lambda: shutdown.press_ctrl_c(server.launcher.pid)
        )
        require(server.launcher.wait(1) == 0, "the server did not exit with code 0 after Ctrl-C")
    return facts | {
        "tokens_equal_to_transformers": sum(len(answer.tokens) for answer in answers),
        "requests": [request.__name__ for request in api.REQUESTS],
        "json_schema": list(GRAMMARS),
        "startup_s": round(server.startup_s),
        "shutdown_s": {"ctrl-c": seconds},
    }


if __name__ == "__main__":
    harness.run(check)
