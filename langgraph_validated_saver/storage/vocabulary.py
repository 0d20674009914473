"""What most rows have in common. zstd starts from it, since a small row has no history of its own.

It is part of the stored format: with one byte changed, no stored row would decompress.
"""

VOCABULARY = (
    # Fingerprints and tool schemas
    b'{"type": "object", "properties": {"description": "string", "required": [null, true, false]'
    # Replies of chat models
    b"\xabtoken_usage\xb1completion_tokens\xadprompt_tokens\xb9completion_tokens_details"
    b"\xbaaccepted_prediction_tokens\xacaudio_tokens\xb0reasoning_tokens"
    b"\xbarejected_prediction_tokens\xb5prompt_tokens_details\xadcached_tokens"
    b"\xaemodel_provider\xaamodel_name\xb2system_fingerprint\xacservice_tier\xadfinish_reason"
    b"\xa4stop\xa8logprobs\xc0\xa7refusal\xc0\xabstop_reason\xa8end_turn\xadstop_sequence\xc0"
    b"\xbbcache_creation_input_tokens\xb7cache_read_input_tokens\xa4type\xa4text\xa8tool_use"
    b"\xb3input_token_details\x82\xa5audio\x00\xaacache_read\x00\xaecache_creation\x00"
    b"\xb4output_token_details\x82\xa5audio\x00\xa9reasoning\x00lc_run--chatcmpl-"
    # Messages
    b"\x05\x94\xbelangchain_core.messages.system\xadSystemMessage\x86\xa7content"
    b"\x05\x94\xbclangchain_core.messages.tool\xabToolMessage\x89\xa7content"
    b"\xa4type\xa4tool\xa4name\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\xaatool_calls\x91\x84\xa4name\xa4args\xa2id\xa4type\xa9tool_call"
    b"\x05\x94\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content\xda"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0\xa2id\xd9$"
    b"\x05\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content\xda"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9$"
    b"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\x83\xacinput_tokens"
    b"\xadoutput_tokens\xactotal_tokens\xb3model_validate_json"
    # Writes
    b"\x93\xaflanggraph.types\xa4Send\x92\x93\xaflanggraph.types\xa9Interrupt\xa5value"
    b"\xad__interrupt__\xaa__resume__\xaa__return__\xa9__error__\xae__pregel_tasks"
    b"00000000-0000-0000-0000-000000000000\xd9&~__pregel_push, 0000000000, 0000000000\xcf\x00\x06"
    b"\xb9~__pregel_pull, __start__\xcf\x00\x06\x00\xc4\x00\x00\xc2\xc0\x90"
    # Checkpoints
    b"\xbdcounters_since_delta_snapshot\xa6run_id\xa6source\xa6update\xa6source\xa5input\xa4step"
    b"\x93\xa7msgpack\xc5\x92\x86\xa1v\x04\xa2ts\xd9 20+00:00\xa2id\xd9$1f"
    b"\xb0channel_versions\x83\xa9__start__\xa8messages\xaabranch:to:"
    b"\xadversions_seen\x83\xa9__input__\x80\xa9__start__\x81\xa9__start__"
    b"\xb0updated_channels\x92\xaabranch:to:\xa8messages\x83\xa6source\xa4loop\xa4step"
    b"\xa7parents\x80\x82\xa8messages\x95\xa7msgpack\x92\xa4null\xc4\x00\x92\xa7msgpack\xc4"
)
