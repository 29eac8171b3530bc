// A driver for go-git. ../../drivers.js describes its commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/go-git/go-git/v5/plumbing/transport/http"
	"github.com/go-git/go-git/v5/plumbing/transport/ssh"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil && !errors.Is(err, git.NoErrAlreadyUpToDate) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Over SSH, go-git checks the host key against ~/.ssh/known_hosts by default.
func credentials() (transport.AuthMethod, error) {
	if key := os.Getenv("SSH_KEY"); key != "" {
		return ssh.NewPublicKeysFromFile("git", key, "")
	}
	return &http.BasicAuth{Username: "git", Password: os.Getenv("TOKEN")}, nil
}

func run(command string, args []string) error {
	auth, err := credentials()
	if err != nil {
		return err
	}
	if command == "clone" {
		depth, err := strconv.Atoi(args[1])
		if err != nil {
			return err
		}
		_, err = git.PlainClone(".", false, &git.CloneOptions{URL: args[0], Depth: depth, Auth: auth})
		return err
	}
	repo, err := git.PlainOpen(".")
	if err != nil {
		return err
	}
	if command == "fetch" {
		return repo.Fetch(&git.FetchOptions{Prune: true, Auth: auth})
	}
	var specs []config.RefSpec
	for _, spec := range args {
		specs = append(specs, config.RefSpec(spec))
	}
	return repo.Push(&git.PushOptions{RefSpecs: specs, Auth: auth})
}
