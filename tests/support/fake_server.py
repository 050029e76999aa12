"""A small server that answers as vLLM does, with faults that can be switched on. It runs as a script too."""

import argparse
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zlib import crc32

BLOCK = 4


class Model:
    """The traits are what makes this server differ from a healthy vLLM."""

    def __init__(self, traits, key=None):
        self.traits, self.key = set(traits), key
        self.blocks, self.logged = set(), set()
        self.counters = dict.fromkeys(("prefix_cache_hits", "prefix_cache_queries", "generation_tokens"), 0)
        self.speculation = {"spec_decode_num_drafts": 0, "spec_decode_num_accepted_tokens": 0}
        self.lock = threading.Lock()

    def __contains__(self, trait):
        return trait in self.traits

    def once(self, name):
        with self.lock:
            is_new = name not in self.logged
            self.logged.add(name)
        return is_new

    def compile(self, name):
        if self.once(name):
            print(f"WARNING Triton kernel JIT compilation during inference: {name}. This causes", flush=True)

    def look_up(self, prompt, salt):
        if "long-context" in self:  # Naming each block by all before it would take minutes.
            return 0
        blocks = [(salt, *prompt[:end]) for end in range(BLOCK, len(prompt), BLOCK)]
        with self.lock:
            hits = BLOCK * sum(block in self.blocks for block in blocks) * ("no-cache" not in self)
            hits *= "misses-a-residue" not in self or len(prompt) % BLOCK != 3
            self.blocks.update(blocks)
            self.counters["prefix_cache_hits"] += hits
            self.counters["prefix_cache_queries"] += len(prompt)
        return hits

    def generate(self, prompt, body, hits):
        """Token ids, and the best logprobs at each position."""
        is_seeded = body.get("temperature") and "seed" in body
        state = [*prompt, "other-weights" in self, "unsteady" in self and random.random()]
        state += ["bad-residue" in self and hits > 0 and len(prompt) % BLOCK == 3]
        weights = random.Random(str(state))
        is_filtered = body.get("top_p", 1) < 1
        draws = random.Random(str([body.get("seed"), "ignores-seeds" in self and random.random()]))
        ids, tops = [], []
        for at in range(body["max_tokens"] - ("short" in self and body["max_tokens"] > 1)):
            best = weights.sample(range(1000), 5)
            second = -1.5 if "coarse-hit" in self else -1.01
            tops.append(dict(zip(best, (-1.0, second, -3.0, -4.0, -5.0), strict=True)))
            flips = "flips" in self or ("flips-once" in self and "France" in str(body.get("prompt")))
            rank = (flips and at == 1) + 2 * ("wrong-argmax" in self)
            is_off = hits > 0 and len(prompt) % BLOCK == 3
            if "coarse-hit" in self and is_off:
                rank = 1
            if "crowded-hit" in self:
                best += [1000, 1001]
                tops[-1] = {token: -2 - place / 20 for place, token in enumerate(best)}
                rank = 6 * is_off
            turns = "other-sampler" in self or (is_filtered and "other-filter" in self)
            turns = turns or (is_filtered and "other-edge" in self and at == 5)
            ids.append(best[draws.randrange(5) - turns] if is_seeded else best[rank])
        self.counters["generation_tokens"] += len(ids)
        self.speculation["spec_decode_num_drafts"] += len(ids)
        self.speculation["spec_decode_num_accepted_tokens"] += len(ids) * (1 if "poor-drafts" in self else 2)
        return ids, tops

    def metrics(self):
        counters = self.counters | (self.speculation if "speculates" in self else {})
        settings = f'block_size="{BLOCK}",enable_prefix_caching="{"no-cache" not in self}"'
        settings += f',num_gpu_blocks="{500 if "small-pool" in self else 1000}"'
        settings += f',cache_dtype="{"fp8" if "quantized" in self else "auto"}"'
        lines = [f'vllm:{name}_total{{engine="0"}} {value}.0' for name, value in counters.items()]
        return "\n".join([*lines, f"vllm:cache_config_info{{{settings}}} 1.0", ""])


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.model = self.server.model
        self.is_chunked = "bare" not in self.model
        self.protocol_version = "HTTP/1.1" if self.is_chunked else "HTTP/1.0"

    def answer(self, value, status=200):
        data = (value if isinstance(value, str) else json.dumps(value)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, message, status=400):
        self.answer({"error": {"message": message}}, status)

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if self.is_chunked else data)

    def event(self, value):
        self.write(f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n".encode())

    def is_allowed(self):
        given = self.headers.get("Authorization")
        return not self.model.key or given == f"Bearer {self.model.key}" or self.refuse(f"Not {given}", 401)

    def do_GET(self):
        length = 32768 if "long-context" in self.model else 2048
        name = "other" if "renamed" in self.model else "fake"
        pages = {"/v1/models": {"data": [{"id": name, "max_model_len": length}]}}
        if "bare" not in self.model:
            pages |= {"/metrics": self.model.metrics(), "/version": {"version": "1.0"}}
        if self.is_allowed():
            self.answer(pages[self.path]) if self.path in pages else self.refuse("Not found", 404)

    def refusal(self, body):
        model, has_image = self.model, "image_url" in str(body)
        if "messages" in body and "no-template" in model:
            return "As of transformers v4.44, default chat template is no longer allowed", 400
        if "tools" in body and ("no-tools" in model or "bare" in model):
            return "tool_choice requires --tool-call-parser to be set", 400
        if has_image and ("text-only" in model or "bare" in model):
            return "fake is not a multimodal model", 400
        if has_image and "bad-image" in model:
            return "cannot identify image file", 400
        if "drops-one" in model and "Story 100:" in str(body):
            return "Overloaded", 503
        return None

    def do_POST(self):
        model, body = self.model, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.is_allowed():
            return None
        if refusal := self.refusal(body):
            return self.refuse(*refusal)
        if "crashes" in model and "seed" in body:
            print("RuntimeError: CUDA error: an illegal memory access", flush=True)
            os._exit(1)
        if "hangs" in model and "seed" in body:
            os.write(2, b"hanging\n")
            return self.rfile.read()
        if "compiles" in model and "min_p" in body:
            model.compile("_min_p_kernel")
        if "compiles" in model and "Story 64:" in str(body):
            model.compile("_wide_kernel")
        if "stalls" in model and body.get("top_p", 1) < 1:
            is_batch = "Story 1:" in body["prompt"]
            time.sleep(1.0 * model.once(f"stall {is_batch}"))
        if "tells-first-batch" in model and "Story 1:" in str(body) and model.once("first batch"):
            print(f"The first batch has temperature {body['temperature']}", flush=True)
        prompt = self.prompt(body)
        hits = model.look_up(prompt, body.get("cache_salt"))
        pieces, finish = self.call(body) if "tools" in body else self.text(body, prompt, hits)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(pieces) * body.get("n", 1)}
        if "tells-hits" in model:
            usage["prompt_tokens_details"] = {"cached_tokens": BLOCK if "made-up-hits" in model else hits}
        if body.get("stream"):
            return self.stream(body, pieces, finish, usage)
        whole = self.joined(pieces)
        choices = [{**whole, "index": at, "finish_reason": finish} for at in range(body.get("n", 1))]
        return self.answer("<html>" if "garbage" in model else {"choices": choices, "usage": usage})

    def prompt(self, body):
        if isinstance(body.get("prompt"), list):
            return body["prompt"]
        text = body.get("prompt", "")
        for message in body.get("messages", ()):
            content = message["content"]
            if isinstance(content, list):
                content = "pixel " * 16 * ("blind" not in self.model) + content[-1]["text"]
            text += f" {message['role']} {content}"
        if "messages" in body and "dated-template" in self.model:
            text = f"{time.time()} {text}"
        if "messages" in body and "other-template" in self.model:
            text += " assistant"
        return [crc32(word.encode()) % 1000 for word in text.split()]

    def text(self, body, prompt, hits):
        ids, tops = self.model.generate(prompt, body, hits)
        pieces = []
        for token, top in zip(ids, tops, strict=True):
            word = "" if "mute" in self.model else f" w{token}"
            word *= not ("drops-chat-text" in self.model and "messages" in body and body.get("stream"))
            piece = {"delta": {"content": word}} if "messages" in body else {"text": word}
            if body.get("return_token_ids") and "bare" not in self.model:
                piece |= {"token_ids": [token], "prompt_token_ids": [] if pieces else prompt}
            if body.get("logprobs") and "bare" not in self.model:
                count = body.get("top_logprobs") or body["logprobs"]
                named = {f"token_id:{k}": v for k, v in list(top.items())[:count]}
                listed = [{"token": k, "logprob": v} for k, v in named.items()]
                layouts = {"content": [{"top_logprobs": listed}]}, {"top_logprobs": [named]}
                piece["logprobs"] = layouts["prompt" in body]
            pieces.append(piece)
        return pieces, "length"

    def call(self, body):
        thinks = body["chat_template_kwargs"]["enable_thinking"] and "never-thinks" not in self.model
        if "rambles" in self.model and "enum" not in body["tools"][0]["function"]["parameters"]:
            return [{"delta": {"content": " "}}] * body["max_tokens"], "length"
        parts = ['{"city":', ' "Paris"', "}"]
        if body.get("stream") and ("loses-brace" in self.model or (thinks and "thinking-bug" in self.model)):
            parts.pop()
        calls = [{"id": "call-1", "function": {"name": "get_weather"}}]
        calls += [{"function": {"arguments": part}} for part in parts]
        deltas = [{"reasoning": "Hmm."}] * thinks + [{"tool_calls": [{"index": 0, **x}]} for x in calls]
        return [{"delta": delta} for delta in deltas], "tool_calls"

    def joined(self, pieces):
        def join(values):
            if isinstance(values[0], dict):
                keys = dict.fromkeys(key for value in values for key in value)
                return {key: join([value[key] for value in values if key in value]) for key in keys}
            return "".join(values) if isinstance(values[0], str) else [x for value in values for x in value]

        return {key.replace("delta", "message"): value for key, value in join(pieces).items()}

    def stream(self, body, pieces, finish, usage):
        model, total = self.model, usage["prompt_tokens"]
        self.send_response(200)
        if self.is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if body.get("return_progress") and "no-progress" not in model and "bare" not in model:
            for done in (total // 2, total - ("bad-progress" in model)):
                self.event({"choices": [], "prompt_progress": {"total": total, "processed": done}})
        for at, piece in enumerate(pieces, 1):
            time.sleep(0.1 * ("slow" in model) + 0.01 * ("paced" in model))
            if at == 2 and "cuts-streams" in model:
                return
            if at == 2 and "error-event" in model:
                self.event({"error": {"message": "EngineDeadError"}})
            reason = finish if at == len(pieces) and "no-finish" not in model else None
            for index in range(body.get("n", 1)):
                event = {"choices": [{**piece, "index": index, "finish_reason": reason}]}
                if body.get("stream_options", {}).get("continuous_usage_stats") and "bare" not in model:
                    event["usage"] = usage | {"completion_tokens": at}
                self.event(event)
        self.event({"choices": [], "usage": usage})
        if "no-done" not in model:
            self.event("[DONE]")
        self.write(b"")


def command(*traits, journal=None):
    """An arm that launches this server."""
    flags = [f"--trait={trait}" for trait in traits] + ([f"--journal={journal}"] if journal else [])
    return shlex.join([sys.executable, "-S", __file__, *flags])


def make_server(traits=(), key=None, port=0):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    if "bare" not in traits:  # Which keeps Python's short listen queue.
        server.socket.listen(256)
    server.model = Model(traits, key)
    return server


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("--api-key")
    parser.add_argument("--trait", action="append", default=[])
    parser.add_argument("--journal", type=Path, help="gets a line about this launch")
    args, rest = parser.parse_known_args()
    pids = [os.getpid()]
    if "leaves-a-worker" in args.trait:
        pids.append(
            subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True).pid
        )
    if "deaf" in args.trait:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if args.journal:
        with args.journal.open("a") as file:
            print(json.dumps({"pids": pids, "words": rest, "env": dict(os.environ)}), file=file)
    if "no-boot" in args.trait:
        sys.exit("ValueError: No available memory for the cache blocks.")
    time.sleep(600 if "never-ready" in args.trait else 2.5 * ("slow-boot" in args.trait))
    if "no-monitor" not in args.trait:
        print("Triton kernel JIT compilation during inference: _before_any_request. This causes")
        print("INFO Kernel JIT monitor activated; monitored JIT compilations during inference will use")
    make_server(args.trait, args.api_key, args.port).serve_forever()


if __name__ == "__main__":
    main()
