"""A small release with one of everything that an operator uses, written as vLLM writes them."""

from support.workspace import source

FILES = {
    "vllm/config/__init__.py": "from .cache import CacheConfig\nfrom vllm.config.vllm import VllmConfig\n",
    "vllm/config/cache.py": '''
        from typing import ClassVar, Literal
        from pydantic import Field

        Narrow = Literal["fp8", "int8"]
        CacheDType = Literal["auto", Narrow]

        class CacheConfig:
            DEFAULT_BLOCK: ClassVar[int] = 16
            cache_dtype: CacheDType = "auto"
            swap_space: float = Field(default=2 * 2, ge=0)
            """Space on the CPU."""
            hashing: bool = False
    ''',
    "vllm/config/vllm.py": """
        from dataclasses import field

        class Draft:
            tokens: int = 3

        class SpeculativeConfig(Draft):
            method: str | None = None
            derived: int = field(init=False)

        class VllmConfig:
            speculative_config: "SpeculativeConfig | None" = None
    """,
    "vllm/engine/arg_utils.py": """
        from vllm.config import CacheConfig, VllmConfig

        class EngineArgs:
            def add_cli_args(parser):
                cache = get_kwargs(CacheConfig)
                parser.add_argument("--kv-cache-dtype", **cache["cache_dtype"])
                parser.add_argument("--swap-space", **cache["swap_space"])
                parser.add_argument("--use-hashing", **{**cache["hashing"], "default": None})
                whole = get_kwargs(VllmConfig)
                parser.add_argument("--speculative-config", "-sc", **whole["speculative_config"])
                parser.add_argument("--disable-log-stats", action="store_true")
    """,
    "vllm/entrypoints/cli_args.py": "class FrontendArgs:\n    ssl_keyfile: str | None = None\n",
    "vllm/envs.py": """
        import os

        def get_port():
            if "VLLM_PORT" not in os.environ:
                return None
            return int(os.environ["VLLM_PORT"])

        environment_variables = {
            "VLLM_PORT": get_port,
            # Use the fast path.
            "VLLM_FAST": lambda: bool(int(os.getenv("VLLM_FAST", "0"))),
            "VLLM_MODE": env_with_choices("VLLM_MODE", "fork", ["fork", "spawn"]),
        }
    """,
    "vllm/entrypoints/protocol.py": "class ChatRequest:\n    model: str\n    best_of: int = 1\n",
    "vllm/entrypoints/api_router.py": """
        from vllm.entrypoints import protocol

        router = APIRouter(prefix="/v1")

        @router.post("/chat")
        async def chat(request: protocol.ChatRequest, raw_request: Request): ...

        @router.get("/jobs/{job_id}")
        async def job(job_id: str): ...
    """,
    "vllm/model_executor/models/registry.py": """
        _TEXT_MODELS = {"LlamaForCausalLM": ("llama", "Llama")}
        _VLLM_MODELS = {**_TEXT_MODELS}
        _PREVIOUSLY_SUPPORTED_MODELS = {"Ancient": "0.1"}
    """,
    "vllm/tool_parsers/__init__.py": '_TOOL_PARSERS_TO_REGISTER = {"hermes": ("a", "B")}\n',
    "vllm/metrics.py": 'Counter(name="vllm:prompt_tokens")\nOP = "vllm::attention"\n',
    "vllm/nixl.py": 'NIXL_CONNECTOR_VERSION: int = 17\nMIN_RAY_VERSION = "2.1"\n',
    "requirements/common.txt": "Pillow_Heif >= 1  # images\n",
    "requirements/cuda.txt": "-r common.txt\ntorch==2.13.0\n",
    "requirements/test/cuda.txt": "pytest==8.0\n",
}
BASE = {path: source(text) for path, text in FILES.items()}


def edited(*replacements):
    """Each replacement is made in every file."""
    files = dict(BASE)
    for old, new in replacements:
        assert any(old in text for text in files.values()), old
        files = {path: text.replace(old, new) for path, text in files.items()}
    return files
