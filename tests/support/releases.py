"""A small upstream, and ways in which it changes."""

from support.workspace import source

A = "vllm/a.py"
MODULE = source("""
    def greet(name):
        cleaned = name.strip()
        greeting = "hello " + cleaned
        return greeting


    class Scheduler:
        def schedule(self, queue):
            limit = 10
            batch = queue[:limit]
            self.running.extend(batch)
            return batch

        def reset(self, queue):
            self.running = []
            queue.clear()


    def health():
        return 'up'
""")
STOCK = {
    A: MODULE,
    "vllm/main.py": "from vllm.a import greet\n\ngreet('x')\n",
    "requirements/cuda.txt": "torch==2.13.0\nnumpy  # arrays\n",
}


def changed(*replacements, **files):
    text = MODULE
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return STOCK | {A: text} | files


def resolve(fork, line, path=A):
    """Puts a line in place of the conflict."""
    above, _, rest = fork.read(path).partition("<<<<<<< ")
    below = rest.partition(">>>>>>> ")[2].partition("\n")[2]
    (fork.engine / path).write_text(f"{above}{line}\n{below}")
