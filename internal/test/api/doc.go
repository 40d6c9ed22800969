// Package api holds the tests of the root package that need only its exported names.
package api
