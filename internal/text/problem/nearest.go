package problem

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known name that name is probably a typo of, or "".
func Nearest(name string, known []string) string {
	limit := 2
	if len(name) < 8 {
		limit = 1
	}
	best, lower := "", strings.ToLower(name)
	for _, k := range known {
		if len(k) > len(name)+limit || len(name) > len(k)+limit {
			continue
		}
		if d := levenshtein.ComputeDistance(lower, strings.ToLower(k)); d <= limit {
			best, limit = k, d-1
		}
	}
	return best
}

// Suggest returns a clause to append to a message about an unknown name, or "".
func Suggest(name string, known []string) string {
	if near := Nearest(name, known); near != "" {
		return "; did you mean " + near + "?"
	}
	return ""
}

// Choices lists words as "a, b or c".
func Choices(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
