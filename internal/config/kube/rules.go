package kube

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/text/tree"
)

// Fault is a configuration error that would make the component exit.
type Fault struct {
	// Field is the one to blame, with dots between its parts.
	Field   string
	Message string
}

// exam validates one configuration by its component's rules. The values have the types that Decode gives them.
type exam struct {
	Version
	config tree.Tree
	faults []Fault
}

// refuse records a fault. The message continues a sentence that starts with the field's name.
func (e *exam) refuse(field, format string, args ...any) {
	e.faults = append(e.faults, Fault{field, field + " " + fmt.Sprintf(format, args...)})
}

func lookup[T any](e *exam, field string) (T, bool) {
	return tree.Lookup[T](e.config, strings.Split(field, ".")...)
}

func get[T any](e *exam, field string) T {
	value, _ := lookup[T](e, field)
	return value
}

func (e *exam) words(field string) []string {
	return tree.Strings(e.config, strings.Split(field, ".")...)
}

// duration returns a field's value, or usual if the field is absent or zero.
func (e *exam) duration(field string, usual time.Duration) time.Duration {
	d, _ := time.ParseDuration(get[string](e, field)) // Decode has checked it
	return cmp.Or(d, usual)
}

// isSet reports whether a field has a value other than its type's zero.
func (e *exam) isSet(field string) bool {
	switch value := get[any](e, field).(type) {
	case nil:
		return false
	case []any:
		return len(value) > 0
	case string:
		d, err := time.ParseDuration(value)
		return value != "" && (err != nil || d != 0)
	default:
		return value != false && value != int64(0)
	}
}

const unbounded = math.MaxInt64

// between checks the range of each listed field that is present.
func (e *exam) between(least, most int64, fields string) {
	for field := range strings.FieldsSeq(fields) {
		switch n, given := lookup[int64](e, field); {
		case !given || (n >= least && n <= most):
		case most == unbounded:
			e.refuse(field, "is %d; it must be at least %d", n, least)
		default:
			e.refuse(field, "is %d; it must be from %d to %d", n, least, most)
		}
	}
}

// lasts checks the range of each listed duration that is not zero.
func (e *exam) lasts(least, most time.Duration, fields string) {
	for field := range strings.FieldsSeq(fields) {
		switch d := e.duration(field, 0); {
		case d == 0 || (d >= least && d <= most):
		case most == unbounded:
			e.refuse(field, "is %s; it must be at least %s", d, least)
		default:
			e.refuse(field, "is %s; it must be from %s to %s", d, least, most)
		}
	}
}

// oneOf checks that a string field, or each item of a list field, is one of the choices.
func (e *exam) oneOf(field string, choices ...string) {
	for _, word := range append(e.words(field), get[string](e, field)) {
		if word != "" && !slices.Contains(choices, word) {
			e.refuse(field, "has %.80q; use one of %s", word, strings.Join(choices, ", "))
		}
	}
}

func (e *exam) gateOn(name string) bool { return e.GateOn(get[tree.Tree](e, "featureGates"), name) }

// needsGate refuses a field that is set while its gate is off.
func (e *exam) needsGate(field, gate string) {
	if e.isSet(field) && !e.gateOn(gate) {
		e.refuse(field, "needs the feature gate %s", gate)
	}
}

// logging is the same for every component.
func (e *exam) logging() {
	e.oneOf("logging.format", "text", "json")
	isJSON := get[string](e, "logging.format") == "json"
	if isJSON && !e.gateOn("LoggingBetaOptions") {
		e.refuse("logging.format", "needs the feature gate LoggingBetaOptions")
	}
	if isJSON && e.isSet("logging.vmodule") {
		e.refuse("logging.vmodule", "is only for the format text")
	}
	if get[uint64](e, "logging.verbosity") > math.MaxInt32 {
		e.refuse("logging.verbosity", "is too large")
	}
	for _, module := range tree.Items(e.config, "logging", "vmodule") {
		pattern := tree.Get[string](module, "filePattern")
		tooLarge := tree.Get[uint64](module, "verbosity") > math.MaxInt32
		if pattern == "" || strings.ContainsAny(pattern, "=,") || tooLarge {
			e.refuse("logging.vmodule", "needs in each entry a filePattern with no = or comma, and a small verbosity")
		}
	}
	if every, isText := lookup[string](e, "logging.flushFrequency"); isText {
		if _, err := time.ParseDuration(every); err != nil {
			e.refuse("logging.flushFrequency", "must be a duration with a unit, such as 5s")
		}
	}
	e.needsGate("logging.options.json.splitStream", "LoggingAlphaOptions")
	for _, options := range []string{"logging.options.json", "logging.options.text"} {
		if size, _ := ParseQuantity(get[string](e, options+".infoBufferSize")); size != 0 {
			e.needsGate(options+".infoBufferSize", "LoggingAlphaOptions")
		}
	}
}

// hiddenMetrics checks that showHiddenMetricsForVersion names the previous minor release.
func (e *exam) hiddenMetrics() {
	if e.Minor <= Newest.Minor && !e.Guess {
		e.oneOf("showHiddenMetricsForVersion", fmt.Sprintf("1.%d", e.Minor-1))
	}
}
