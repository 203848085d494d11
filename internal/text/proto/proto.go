// Package proto writes and reads the few protobuf messages that the agent
// needs, by their fields' numbers. Generated code would add megabytes to the binary.
package proto

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message returns a field that holds other fields, or bytes.
func Message(field protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(fields...))
}

// Text returns a field that holds a string.
func Text(field protowire.Number, text string) []byte { return Message(field, []byte(text)) }

// Number returns a field that holds an integer or an enumeration.
func Number(field protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), n)
}

// All returns each value of a field that holds a message, bytes or a string. It stops at any damage.
func All(message []byte, field protowire.Number) [][]byte {
	var values [][]byte
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return values
		}
		if number == field && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			values = append(values, value)
		}
		message = message[size:]
	}
}

// Get follows a path of fields, and returns nil if one is not there.
func Get(message []byte, path ...protowire.Number) []byte {
	for _, field := range path {
		message = append(All(message, field), nil)[0]
	}
	return message
}
