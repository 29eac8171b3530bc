"""A driver for libgit2, through pygit2. ../../drivers.js describes its commands."""

import os
import sys

import pygit2


class Callbacks(pygit2.RemoteCallbacks):
    def certificate_check(self, certificate, valid, host):
        # This is libgit2's verdict from ~/.ssh/known_hosts. By default pygit2 accepts any host key.
        return valid

    def push_update_reference(self, refname, message):
        if message is not None:
            raise pygit2.GitError(f"{refname}: {message}")


if key := os.environ.get("SSH_KEY"):
    callbacks = Callbacks(pygit2.Keypair("git", f"{key}.pub", key, ""))
else:
    callbacks = Callbacks(pygit2.UserPass("git", os.environ["TOKEN"]))

command, *args = sys.argv[1:]
if command == "clone":
    pygit2.clone_repository(args[0], ".", depth=int(args[1]), callbacks=callbacks)
elif command == "fetch":
    pygit2.Repository(".").remotes["origin"].fetch(prune=pygit2.enums.FetchPrune.PRUNE, callbacks=callbacks)
else:
    pygit2.Repository(".").remotes["origin"].push(args, callbacks=callbacks)
