// Package frameworks tests httplimit under the real chi, gin and echo.
package frameworks
