package main

import (
	"fmt"
	"slices"
	"time"
)

// samples are one contender's measurements.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s samples) in(unit string) string {
	return fmt.Sprintf("%.4g %s [%.4g, %.4g]", s.median(), unit, slices.Min(s), slices.Max(s))
}

func title(text string) { fmt.Println("\n" + text) }

func line(name, format string, args ...any) {
	fmt.Printf("  %-44s %s\n", name, fmt.Sprintf(format, args...))
}

func goal(name string, got, most float64, unit string) {
	line(name, "%.3g%s; the goal of %g is %s", got, unit, most, verdict(got <= most))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// contender is one way to do a row's work. It returns the seconds that it took.
type contender struct {
	name string
	run  func() float64
}

// race runs contenders in turn, so that a change in the machine's load hits them alike.
func race(unit string, contenders ...contender) []samples {
	all := make([]samples, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			all[i] = append(all[i], c.run()*map[string]float64{"s": 1, "ms": 1000}[unit])
		}
	}
	for i, c := range contenders {
		line(c.name, "%s", all[i].in(unit))
	}
	return all
}

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}
