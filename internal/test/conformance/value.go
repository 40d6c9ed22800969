package conformance

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
)

// A value in a trace is nil, a bool, a float64, a string, a []any or an object.

// object is a JSON object, or an R named list, with its keys in order.
type object []field

type field struct {
	key   string
	value any
}

func (o object) get(key string) (any, bool) {
	for _, f := range o {
		if f.key == key {
			return f.value, true
		}
	}
	return nil, false
}

func (o object) keys() []string {
	keys := make([]string, len(o))
	for i, f := range o {
		keys[i] = f.key
	}
	return keys
}

func (o object) values() []any {
	values := make([]any, len(o))
	for i, f := range o {
		values[i] = f.value
	}
	return values
}

// member returns v's entry for key, if v is an object that has one.
func member(v any, key string) (any, bool) {
	o, _ := v.(object)
	return o.get(key)
}

// ordered decodes any JSON value and keeps the order of its objects' keys.
type ordered struct{ value any }

func (o *ordered) UnmarshalJSON(text []byte) (err error) {
	o.value, err = decodeValue(json.NewDecoder(bytes.NewReader(text)))
	return err
}

func decodeValue(d *json.Decoder) (any, error) {
	open, err := d.Token()
	if _, nested := open.(json.Delim); !nested {
		return open, err
	}
	items := []any{}
	for d.More() {
		item, err := decodeValue(d)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || open == json.Delim('[') {
		return items, err
	}
	o := make(object, len(items)/2)
	for i := range o {
		o[i] = field{items[2*i].(string), items[2*i+1]}
	}
	return o, nil
}

// number returns v as a number. R's NA is NaN, and its logicals are 0 and 1.
func number(v any) (float64, bool) {
	switch v {
	case "NaN", "NA":
		return math.NaN(), true
	case "Inf":
		return math.Inf(1), true
	case "-Inf":
		return math.Inf(-1), true
	case true:
		return 1, true
	case false:
		return 0, true
	}
	x, ok := v.(float64)
	return x, ok
}

// elements returns v as a vector: a bare value is one element, and a matrix or
// a named list is its data.
func elements(v any) []any {
	switch v := v.(type) {
	case nil:
		return nil
	case []any:
		return v
	case object:
		if _, isHandle := v.get("h"); isHandle {
			break
		}
		if _, isMatrix := v.get("dim"); isMatrix {
			data, _ := v.get("data")
			return elements(data)
		}
		return v.values()
	}
	return []any{v}
}

// rawBytes returns the bytes of a value written as {"raw": "hex"}.
func rawBytes(v any) ([]byte, bool) {
	digits, _ := member(v, "raw")
	text, ok := digits.(string)
	data, err := hex.DecodeString(text)
	return data, ok && err == nil
}
