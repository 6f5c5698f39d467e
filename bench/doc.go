// Package bench measures Headgate beside its peers. It is a module of its own, so
// that they stay out of users' builds.
package bench
