package systemd

import (
	"context"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/host/command"
	"nodeagent/internal/text/pattern"
)

// Journal returns the last lines that a unit and systemd logged about it in
// this boot, in one of journalctl's formats.
func Journal(ctx context.Context, name, format, lines string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	out, _ := command.Run(ctx, "journalctl", "--boot", "--unit", name, "--lines", lines, "--output", format,
		"--no-pager", "--quiet") // an unreadable journal counts as empty
	return out
}

var (
	fatalLine = pattern.Lazy(`(?i)^(F\d{4} |error\b|panic:|containerd: )|command failed|` +
		`"level":"(fatal|panic)"|level=fatal|Failed (at step|to (locate|execute|load))|Assertion failed|^mount: `)
	errorLine = pattern.Lazy(`(?i)^E\d{4} |\berror\b`)
	// managerLine matches systemd's own lines, which explain an exit less well than the service's do.
	managerLine = pattern.Lazy(
		`^(\S+\.(service|mount): |Start(ed|ing) |Stopp(ed|ing) |Failed to (start|mount) |Mounting )`)
)

// LastError returns the line that best says why a unit stopped.
func LastError(ctx context.Context, name string) string {
	lines := strings.Split(Journal(ctx, name, "cat", "600"), "\n") // a usage text may follow the cause
	slices.Reverse(lines)
	return pickError(lines)
}

// pickError takes the lines newest first, and looks only at the last run that ended.
func pickError(lines []string) string {
	exited := func(line string) bool { return strings.Contains(line, "rocess exited, code=") }
	if end := slices.IndexFunc(lines, exited); end >= 0 {
		lines = lines[end:]
		previous := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Starting ") })
		if previous > 0 {
			lines = lines[:previous]
		}
	}
	for _, match := range []func(string) bool{
		fatalLine().MatchString,
		func(line string) bool { return errorLine().MatchString(line) && !managerLine().MatchString(line) },
		func(line string) bool { return line != "" && !managerLine().MatchString(line) },
		func(line string) bool { return line != "" },
	} {
		if i := slices.IndexFunc(lines, match); i >= 0 {
			return lines[i][:min(len(lines[i]), 1000)]
		}
	}
	return "it logged nothing"
}
