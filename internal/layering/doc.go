// Package layering has the test that holds imports to the order in docs/architecture.md.
package layering
