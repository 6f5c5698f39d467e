// Package e2e tests the headgate binary as real processes, beside real Redis
// servers, proxies and a browser. Run it with "make e2e".
package e2e
