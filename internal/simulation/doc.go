// Package simulation holds only tests. They run fleets of engines on virtual time,
// under random policies, changes and faults, and hold them to docs/guarantees.md.
// docs/testing.md describes them.
package simulation
