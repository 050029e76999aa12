"""Running vLLM's tests against a git tree, with no GPU and no build.

`environment` installs a release's official wheel once. `worktree` checks a tree out beside that wheel's
kernels. `runner` starts pytest there through `driver`, and restarts it after a crash or a hang. For
upstream's tests, `forkserver` saves each process the imports. `topics` and `regressions` turn the results
into verdicts, and `evidence` stores them under the tree's id.
"""
