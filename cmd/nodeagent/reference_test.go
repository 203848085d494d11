package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"nodeagent/internal/config/reference"
	"nodeagent/test/golden"
)

const generated = "<!-- The rest of this page is generated: make generate -->\n"

func checkPage(t *testing.T, path, rest string) {
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(page), generated)
	golden.Check(t, path, []byte(intro+generated+rest))
}

func TestSettingsReference(t *testing.T) {
	checkPage(t, "../../docs/settings.md", reference.Page())
	schema, err := reference.JSONSchema()
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "../../docs/kube-env.schema.json", schema)
}

func describe(cmd *cobra.Command) (text string) {
	for _, sub := range cmd.Commands() {
		switch {
		case sub.Hidden:
		case sub.HasSubCommands() && sub.Name() != "completion":
			text += describe(sub)
		default:
			text += "\n### `" + strings.TrimSuffix(sub.UseLine(), " [flags]") + "`\n\n" + sub.Short + ".\n"
			if flags := sub.LocalFlags().FlagUsages(); flags != "" {
				text += "\n```\n" + flags + "```\n"
			}
		}
	}
	return text
}

func TestCommandReference(t *testing.T) {
	root := rootCommand(&options{})
	flags := "\n## Flags of every command\n\n```\n" + root.PersistentFlags().FlagUsages()
	checkPage(t, "../../docs/commands.md", flags+"```\n\n## Commands\n"+describe(root))
}
