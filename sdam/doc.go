// Package sdam discovers a MongoDB deployment and follows its changes, as
// MongoDB's Server Discovery and Monitoring specifications describe.
//
// It has three ways in, which share one set of rules:
//
//   - [Topology] keeps a background monitor on every server. Any goroutine may
//     call any of its methods.
//   - [Scanner] checks the servers in turn, on the caller's goroutine, for
//     short-lived programs. One goroutine uses it at a time.
//   - [Machine] is the rules alone, with no clock, goroutine or I/O. One
//     goroutine uses it at a time.
//
// Each hands out a [Description], which never changes afterwards and may be
// shared freely. Package selector chooses servers from one.
//
// The package holds no application connections. What a pool must do is data in
// the description: see [PoolState].
package sdam
