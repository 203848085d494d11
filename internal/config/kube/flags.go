package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/text/pattern"
)

// Flag is one command-line flag. A bare one has the value "true".
type Flag struct {
	Name  string
	Value string
}

// Flags is a command line.
type Flags []Flag

var flagWord = pattern.Lazy(`(?s)^--?([A-Za-z][\w.-]*)(=(.*))?$`)

// ParseFlags reads the words of a command line. No component takes a
// positional argument, so a word that is not a flag is the value of the last.
func ParseFlags(words []string) (Flags, error) {
	var flags Flags
	open := false
	for i, word := range words {
		switch m := flagWord().FindStringSubmatch(word); {
		case strings.ContainsRune(word, 0):
			return nil, fmt.Errorf("argument %d contains a NUL character", i+1)
		case m != nil:
			flag := Flag{strings.ReplaceAll(m[1], "_", "-"), m[3]}
			open = m[2] == ""
			if open {
				flag.Value = "true"
			}
			flags = append(flags, flag)
		case open:
			flags[len(flags)-1].Value, open = word, false
		default:
			return nil, fmt.Errorf("argument %d is not a flag; "+
				"write each as --name=value, and put a value with spaces in quotes", i+1)
		}
	}
	return flags, nil
}

// Lookup returns the last value of a flag.
func (f Flags) Lookup(name string) (string, bool) {
	for _, flag := range slices.Backward(f) {
		if flag.Name == name {
			return flag.Value, true
		}
	}
	return "", false
}

// Get returns the last value of a flag, or fallback.
func (f Flags) Get(name, fallback string) string {
	if value, ok := f.Lookup(name); ok {
		return value
	}
	return fallback
}

// Over returns a command line: first the computed flags in name order, except those that are empty
// or that f overrides, and then f.
func (f Flags) Over(computed map[string]string) []string {
	var words []string
	for name, value := range computed {
		if _, replaced := f.Lookup(name); !replaced && value != "" {
			words = append(words, "--"+name+"="+value)
		}
	}
	slices.Sort(words)
	for _, flag := range f {
		words = append(words, "--"+flag.Name+"="+flag.Value)
	}
	return words
}

// CheckFlag validates the value of a flag whose type is a number, a duration or a boolean.
func (v Version) CheckFlag(c Component, flag Flag) error {
	var err error
	kind, _ := v.detail(FlagsOf(c), flag.Name)
	switch kind {
	case "bool":
		_, err = strconv.ParseBool(flag.Value)
	case "int":
		_, err = strconv.ParseInt(flag.Value, 0, 64)
	case "uint":
		_, err = strconv.ParseUint(flag.Value, 0, 64)
	case "float":
		_, err = strconv.ParseFloat(flag.Value, 64)
	case "duration":
		_, err = time.ParseDuration(flag.Value)
	}
	if err != nil {
		return fmt.Errorf("%.80q must be %s", flag.Value, strings.TrimSuffix(descriptions[kind], ", without quotes"))
	}
	return nil
}
