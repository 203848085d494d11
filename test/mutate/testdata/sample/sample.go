// Package sample has one function that is tested well, and one that is not.
package sample

// Tested limits a sum.
func Tested(a, b, limit int) int { return min(a+b, limit) }

// Weak is tested neither at its boundary nor with force.
func Weak(n int, force bool) bool {
	return n > 3 ||
		force
}
