"""The names that BoT-IoT, UNSW-NB15 and the editions of CICFlowMeter give to the same column."""

import re

from edgekit.inputs.dialect import Dialect

_ALIASES = {
    "srcip": "saddr",
    "sourceip": "saddr",
    "dstip": "daddr",
    "destinationip": "daddr",
    "dsport": "dport",
    "attack": "label",
    "attackcat": "category",
}
_TERMS = {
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


def flow_name(name: str) -> str:
    """The same text for 'TotLen Fwd Pkts', 'Total Length of Fwd Packets' and 'Fwd Packets Length Total'."""
    terms = re.findall(r"[^\W_]+", name.casefold())
    spelled_out = " ".join(_TERMS.get(term, term) for term in terms).split()
    return _ALIASES.get("".join(terms)) or " ".join(sorted(spelled_out)) or name


FLOWS = Dialect(
    spellings=(flow_name,),
    default_names=tuple(UNSW_COLUMNS.split()),
    repeated_names=("Fwd Header Length",),  # in the CICFlowMeter files of 2017
    loose_categories=True,
)
