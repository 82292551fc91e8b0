// Package command knows what requests and replies say: which command, in which
// session, with what result. It holds the error codes, and makes the few edits
// that the proxy needs. It has no I/O and no state; what it returns points into
// the message that it was given.
package command

import (
	"maps"
	"slices"
	"strings"
)

// Kind says what a command does, as far as routing cares.
type Kind uint8

// The kinds. From Hello on, they concern the connection and are never forwarded.
const (
	Unknown   Kind = iota // not listed here, so it may write
	Read                  // changes nothing
	Write                 // changes data or metadata through the primary
	Output                // an aggregation with $out or $merge
	OneMember             // acts on the member that runs it
	GetMore
	KillCursors // and releaseMemory, which names cursors in the same way
	Commit
	Abort
	Hello
	SASLStart
	SASLContinue
	Authenticate
	Logout
	GetLastError
	WhatsMyURI
)

// Local reports whether the proxy must answer the command itself.
func (k Kind) Local() bool { return k >= Hello }

// Info describes a command by its name alone.
type Info struct {
	Name         string // "other" for all rare and unlisted commands, so the set of names is fixed
	Index        int    // below Count
	BeforeLogin  bool   // a server runs it for a client that has not logged in
	ManagesUsers bool   // it changes users or roles
	ForRouter    bool   // a mongos has it and a mongod does not
	HasQuery     bool   // it may have a filter, a sort, an update or a pipeline
	canonical    []byte // its own name, also if it is rare
	onCollection bool
	controls     bool
	aboutMember  bool
	kind         Kind
}

// Local reports whether the proxy answers the command itself.
func (i *Info) Local() bool { return i.kind.Local() }

const userCommands = `createUser updateUser dropUser dropAllUsersFromDatabase grantRolesToUser revokeRolesFromUser
	createRole updateRole dropRole dropAllRolesFromDatabase grantRolesToRole revokeRolesFromRole
	grantPrivilegesToRole revokePrivilegesFromRole`

var names = map[Kind]string{
	Read: `find aggregate count distinct mapReduce explain geoSearch geoNear group
		listCollections listDatabases listIndexes listSearchIndexes listCommands listShards
		collStats dbStats dataSize dbHash filemd5 usersInfo rolesInfo planCacheListFilters
		ping buildInfo connectionStatus serverStatus hostInfo features isdbgrid currentOp top lockInfo
		connPoolStats getCmdLineOpts getLog getParameter getClusterParameter getDefaultRWConcern
		replSetGetStatus replSetGetConfig balancerStatus startSession refreshSessions endSessions`,
	Write: `insert update delete findAndModify bulkWrite applyOps appendOplogNote
		create createIndexes collMod drop dropDatabase dropIndexes deleteIndexes renameCollection
		convertToCapped cloneCollectionAsCapped setIndexCommitQuorum
		createSearchIndexes updateSearchIndex dropSearchIndex
		setFeatureCompatibilityVersion setDefaultRWConcern setClusterParameter setUserWriteBlockMode ` + userCommands,
	OneMember: `replSetStepDown replSetStepUp replSetFreeze replSetMaintenance replSetSyncFrom replSetReconfig
		replSetInitiate replSetResizeOplog replSetAbortPrimaryCatchUp shutdown killOp fsync fsyncUnlock
		killSessions killAllSessions killAllSessionsByPattern compact reIndex validate profile setParameter
		logRotate rotateCertificates dropConnections configureFailPoint
		autoCompact setProfilingFilterGlobally rotateFTDC flushRouterConfig invalidateUserCache connPoolSync
		startRecordingTraffic stopRecordingTraffic startTrafficRecording stopTrafficRecording
		planCacheClear planCacheClearFilters planCacheSetFilter`,
	GetMore:      "getMore",
	KillCursors:  "killCursors releaseMemory",
	Commit:       "commitTransaction",
	Abort:        "abortTransaction",
	Hello:        "hello isMaster",
	SASLStart:    "saslStart",
	SASLContinue: "saslContinue",
	Authenticate: "authenticate",
	Logout:       "logout",
	GetLastError: "getLastError getPrevError resetError",
	WhatsMyURI:   "whatsmyuri",
}

// Servers accept these in lower case too.
var lowerCaseAliases = strings.Fields(`isMaster findAndModify mapReduce buildInfo collStats dbStats dataSize dbHash
	getLastError getPrevError resetError flushRouterConfig connPoolSync listShards`)

// controlCommands, and those of the replSet family, show why work is stuck or end it.
var controlCommands = strings.Fields(`currentOp killOp killSessions killAllSessions killAllSessionsByPattern fsyncUnlock
	serverStatus lockInfo top getLog getParameter setParameter configureFailPoint dropConnections shutdown`)

var queryCommands = strings.Fields("find aggregate count distinct mapReduce explain update delete findAndModify bulkWrite")

// collectionCommands name a collection. Another command's argument may be data.
var collectionCommands = strings.Fields(`find aggregate count distinct mapReduce geoSearch geoNear listIndexes listSearchIndexes
	collStats insert update delete findAndModify create createIndexes collMod drop dropIndexes deleteIndexes convertToCapped
	cloneCollectionAsCapped setIndexCommitQuorum createSearchIndexes updateSearchIndex dropSearchIndex compact reIndex validate
	planCacheListFilters planCacheClear planCacheClearFilters planCacheSetFilter getMore killCursors analyze dbCheck`)

// defaultTimeCommands are those that a cluster's defaultMaxTimeMS limits, unless they write.
var defaultTimeCommands = strings.Fields("find aggregate count distinct dbHash")

// defaultTimeVersion is the wire version (MongoDB 8.0) that has that setting.
const defaultTimeVersion = 25

// TakesDefaultMaxTime reports whether a server may give the request a limit of its own, which a maxTimeMS would replace.
// A wire version of 0 is that of a server that is not known.
func (r *Request) TakesDefaultMaxTime(wireVersion int) bool {
	return (wireVersion >= defaultTimeVersion || wireVersion == 0) && r.Kind == Read && !r.hasMaxTime && slices.Contains(defaultTimeCommands, r.Info.Name)
}

// WaitsForLocks reports whether the command may wait until a transaction ends. A statement of another transaction fails instead.
func (r *Request) WaitsForLocks() bool {
	return !r.InTransaction && r.MayWrite()
}

var beforeLogin = strings.Fields("ping buildInfo connectionStatus listCommands isdbgrid")

var (
	other  = &Info{Name: "other"}
	all    = []*Info{other}
	byName = map[string]*Info{}
)

func newInfo(name string, kind Kind) *Info {
	return &Info{
		Name: other.Name, kind: kind, canonical: []byte(name),
		HasQuery:     slices.Contains(queryCommands, name),
		onCollection: slices.Contains(collectionCommands, name),
		BeforeLogin:  kind.Local() || slices.Contains(beforeLogin, name),
		ManagesUsers: slices.Contains(strings.Fields(userCommands), name),
		aboutMember:  slices.Contains(memberReads, name),
		ForRouter:    slices.Contains(strings.Fields(routerCommands), name),
		controls:     slices.Contains(controlCommands, name) || strings.HasPrefix(name, "replSet"),
	}
}

func init() {
	for kind := Unknown; kind <= WhatsMyURI; kind++ {
		for name := range strings.FieldsSeq(names[kind]) {
			info := newInfo(name, kind)
			info.Name, info.Index = name, len(all)
			all, byName[name] = append(all, info), info
		}
		for name := range strings.FieldsSeq(rareNames[kind]) {
			byName[name] = newInfo(name, kind)
		}
	}
	for _, name := range lowerCaseAliases {
		byName[strings.ToLower(name)] = byName[name]
	}
}

// Count returns the number of distinct Infos.
func Count() int { return len(all) }

// At returns the Info with the given Index.
func At(index int) *Info { return all[index] }

// Find returns a command's Info, and whether the tables have it.
func Find(name string) (info *Info, listed bool) {
	info = lookUp([]byte(name))
	return info, info != other
}

// Names returns every name in the tables, with the aliases.
func Names() []string { return slices.Sorted(maps.Keys(byName)) }

func lookUp(name []byte) *Info {
	if info := byName[string(name)]; info != nil {
		return info
	}
	return other
}
