package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// confirm asks the user whether to continue, unless --yes was given.
func confirm(ctx context.Context, cmd *cobra.Command, yes bool, what string) error {
	if yes {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), what+". Continue? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		var answer string
		_, _ = fmt.Fscanln(cmd.InOrStdin(), &answer) // a failed read counts as "no"
		answers <- answer
	}()
	select {
	case answer := <-answers:
		if agreed, _ := yamltext.Bool(answer); agreed {
			return nil
		}
	case <-ctx.Done():
	}
	return problem.New(problem.Place{}, "nothing was changed; answer yes, or give --yes")
}
