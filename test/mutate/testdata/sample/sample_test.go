package sample

import "testing"

func TestSample(t *testing.T) {
	if Tested(1, 2, 9) != 3 || !Weak(9, false) || Weak(0, false) {
		t.Fail()
	}
}
