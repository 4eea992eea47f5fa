/* Keeps these symbols apart from those of core/rpc.c, until that file is gone. */
#define mqrt_peer_at mqrt_remoting_peer_at
#define mqrt_peer_connect mqrt_remoting_peer_connect
#define mqrt_peer_close mqrt_remoting_peer_close
#define mqrt_rpc_cancel mqrt_remoting_rpc_cancel
#define mqrt_rpc_presume_lost mqrt_remoting_rpc_presume_lost
#define mqrt_reply_explain mqrt_remoting_reply_explain
