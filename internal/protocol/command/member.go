package command

import "strings"

// memberReads describe the member that runs them, so each member has another answer.
var memberReads = strings.Fields(`currentOp serverStatus hostInfo features top lockInfo connPoolStats shardConnPoolStats netstat
	getCmdLineOpts getLog getParameter getDiagnosticData getFreeMonitoringStatus getTrafficRecordingStatus
	replSetGetStatus replSetGetConfig replSetGetRBID shardingState getShardMap getShardVersion getDatabaseVersion
	dbHash planCacheListFilters planCacheListPlans planCacheListQueryShapes`)

func isMemberStage(name []byte) bool {
	switch string(name) {
	case "$currentOp", "$listLocalSessions", "$indexStats", "$planCacheStats", "$queryStats", "$operationMetrics":
		return true
	}
	return false
}

// Unreplicated reports whether each member has a collection of its own under this name.
func Unreplicated(db, collection []byte) bool {
	return string(db) == "local" || string(collection) == "system.profile"
}

// AboutMember reports whether the command acts on, or describes, the member that runs it.
func (r *Request) AboutMember() bool {
	return r.Kind == OneMember || r.Kind == Read && (r.Info.aboutMember || r.hasMemberStage || r.ReadsUnreplicated())
}

// ReadsUnreplicated reports whether the command is a read of such a collection.
func (r *Request) ReadsUnreplicated() bool {
	return r.Kind == Read && Unreplicated(r.DB, r.Collection())
}

// MayUseSecondary reports whether the request's driver may have meant it for one.
func (r *Request) MayUseSecondary() bool {
	return !r.InTransaction && (r.ReadPreference.Present() || r.Kind == GetMore || r.Kind == KillCursors)
}
