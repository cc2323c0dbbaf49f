import os

import jax

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    # Compiling is most of the suite's time, so workers and later runs share compiled programs.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
