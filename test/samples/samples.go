// Package samples makes awkward strings for property tests.
package samples

import (
	"math/rand/v2"
	"strings"
)

// pieces mean something to YAML, TOML, systemd, a shell or a template.
var pieces = []string{
	" ", "  ", "\t", "\n", "\r", "\r\n", "\x00", "\x01", "\x1b", "\x7f",
	"\u0085", "\u00a0", "\u2028", "\ufeff", "\ufffd", "\uffff",
	"'", `"`, `\`, `\n`, `\x41`, "`", "'''", `"""`,
	"#", " #", ";", ":", ": ", "-", "- ", "---", "...", "?", ",", "=", "[", "]", "{", "}",
	"&", "*", "!", "|", ">", "@", "~", "<<", "%", "%n", "%z", "%%", "$", "$HOME", "${X}", "$(id)", "{{ x }}", "{% x %}",
	"true", "No", "on", "y", "null", "010", "0x1F", "1e3", "1_000", "1:30", ".inf", "2015-03-27",
	"[Service]", "ExecStart=",
	"a", "word", "/path", "é", "密", "🔑",
}

// Strings returns each piece, the empty string, and then n seeded mixtures.
func Strings(seed uint64, n int) []string {
	all := append([]string{"", strings.Repeat("a long line ", 40)}, pieces...)
	r := rand.New(rand.NewPCG(seed, 0))
	for range n {
		var s strings.Builder
		for range 1 + r.IntN(6) {
			if r.IntN(10) == 0 {
				s.WriteRune(r.Int32N(0xd800))
			} else {
				s.WriteString(pieces[r.IntN(len(pieces))])
			}
		}
		all = append(all, s.String())
	}
	return all
}
