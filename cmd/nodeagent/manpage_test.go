package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nodeagent/internal/config/reference"
	"nodeagent/test/golden"
)

// roff is a man page. Tests write them, so that the binary carries no code for it.
type roff struct{ strings.Builder }

var codeSpan = regexp.MustCompile("`([^`]+)`")

// text adds a line of prose, in which `code` is set in bold.
func (r *roff) text(line string) {
	line = strings.NewReplacer(`\`, `\e`, "-", `\-`).Replace(line)
	r.WriteString(`\&` + codeSpan.ReplaceAllString(line, `\fB$1\fR`) + "\n")
}

// add writes a request, and lines of prose after it.
func (r *roff) add(request string, lines ...string) {
	r.WriteString(request + "\n")
	for _, line := range lines {
		r.text(line)
	}
}

func newPage(name, section, summary string) *roff {
	r := &roff{}
	r.add(`.\" Generated: make generate`)
	r.add(".TH " + strings.ToUpper(name) + " " + section + ` @DATE@ "nodeagent @VERSION@"`)
	r.add(".SH NAME\n" + name + ` \- ` + summary)
	return r
}

func (r *roff) flags(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		if f.Value.Type() == "string" && f.DefValue != "" {
			usage += " (default " + f.DefValue + ")"
		}
		r.add(".TP", strings.TrimSpace("`--"+f.Name+"` "+strings.ToUpper(value)), usage)
	})
}

func (r *roff) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		switch {
		case cmd.Hidden:
		case cmd.HasSubCommands() && cmd.Name() != "completion":
			r.commands(cmd)
		default:
			r.add(".TP", "`"+strings.TrimSuffix(cmd.UseLine(), " [flags]")+"`", cmd.Short+".")
			if cmd.HasLocalFlags() {
				r.add(".RS")
				r.flags(cmd.LocalFlags())
				r.add(".RE")
			}
		}
	}
}

func TestCommandManPage(t *testing.T) {
	root := rootCommand(&options{})
	r := newPage("nodeagent", "1", "make a VM a Kubernetes master or node")
	r.add(".SH SYNOPSIS", "`nodeagent` COMMAND [FLAGS]")
	r.add(".SH DESCRIPTION", strings.FieldsFunc(root.Long, func(c rune) bool { return c == '\n' })...)
	r.add(".SH COMMANDS")
	r.commands(root)
	r.add(".SH OPTIONS")
	r.flags(root.PersistentFlags())
	r.add(".SH FILES")
	r.add(".TP", "`/etc/default/nodeagent`",
		"Environment variables for nodeagent.service. Commands that you run yourself do not read this file.")
	r.add(".TP", "`/etc/nodeagent/kube-env.d/*.yaml`",
		"The image's default settings. The instance's kube-env overrides them.")
	r.add(".TP", "`/var/lib/nodeagent`", "The agent's state. It contains secrets.")
	r.add(".SH SEE ALSO", "`kube-env`(5)")
	golden.Check(t, "../../packaging/man/nodeagent.1", []byte(r.String()))
}

// The page is made from the manual's tables, so that the two say the same.
func TestSettingsManPage(t *testing.T) {
	r := newPage("kube-env", "5", "the settings of nodeagent")
	r.add(".SH DESCRIPTION",
		"A kube-env is flat YAML: the instance attribute `kube-env` on GCE, and the user data on AWS and OpenStack.",
		"Its variables override the defaults in `/etc/nodeagent/kube-env.d`. "+
			"Write `NAME+` to add to a value instead of replacing it.",
		"To read a secret from a file, set `NAME_FILE` to the file's path. The agent waits for the file to exist.",
		"`nodeagent validate` checks a document.")
	for line := range strings.Lines(reference.Page()) {
		line = strings.TrimSpace(line)
		cells := strings.Split(strings.Trim(line, "| "), " | ")
		switch {
		case strings.HasPrefix(line, "## "):
			r.add(".SH " + strings.ToUpper(line[3:]))
		case strings.HasPrefix(line, "| `") && len(cells) == 4:
			r.add(".TP", cells[0]+" ("+strings.TrimSuffix(cells[1]+", default "+cells[2], ", default ")+")", cells[3])
		case strings.HasPrefix(line, "| `"):
			r.add(".TP", cells...)
		case line != "" && line[0] != '|':
			r.text(line)
		}
	}
	r.add(".SH SEE ALSO", "`nodeagent`(1)")
	golden.Check(t, "../../packaging/man/kube-env.5", []byte(r.String()))
}
