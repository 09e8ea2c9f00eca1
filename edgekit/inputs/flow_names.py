"""The names that BoT-IoT, UNSW-NB15 and the editions of CICFlowMeter give to the same column."""

import re

_SAME = {
    "srcip": "saddr",
    "sourceip": "saddr",
    "dstip": "daddr",
    "destinationip": "daddr",
    "dsport": "dport",
    "attack": "label",
    "attackcat": "category",
}
_WORDS = {
    **dict.fromkeys(("pkt", "pkts", "packet"), "packets"),
    **dict.fromkeys(("b", "blk"), "bulk"),
    "totlen": "total length",
    "tot": "total",
    "len": "length",
    "byts": "bytes",
    "cnt": "count",
    "var": "variance",
    "average": "avg",
    "segment": "seg",
    "forward": "fwd",
    "backward": "bwd",
    "source": "src",
    "destination": "dst",
    "cwr": "cwe",
    "of": "",
}
# The official UNSW-NB15 files have these columns and no header.
UNSW_COLUMNS = (
    "srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload spkts dpkts "
    "swin dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len sjit djit stime ltime sintpkt dintpkt tcprtt "
    "synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst "
    "ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm attack_cat label"
)
REPEATED = "Fwd Header Length"  # the 2017 files hold this column twice


def flow_name(name: str) -> str:
    """The same text for 'TotLen Fwd Pkts', 'Total Length of Fwd Packets' and 'Fwd Packets Length Total'."""
    words = re.findall(r"[^\W_]+", name.casefold())
    spelled_out = " ".join(_WORDS.get(word, word) for word in words).split()
    return _SAME.get("".join(words)) or " ".join(sorted(spelled_out)) or name
