// Package server holds the parts of "headgate serve": the listeners and their
// graceful stop, the decision API, forward-auth and metrics.
// None of them decides anything; they describe requests to the policy's engine
// and render its answers.
package server
