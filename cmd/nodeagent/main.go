// Command nodeagent turns a VM's instance metadata into a Kubernetes master or
// node, and keeps it so. This package holds only commands and flags.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"nodeagent/internal/problem"
)

func main() {
	root := &cobra.Command{Use: "nodeagent", SilenceUsage: true, SilenceErrors: true}
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		if _, ok := errors.AsType[problem.List](err); ok {
			os.Exit(2)
		}
		os.Exit(1)
	}
}
