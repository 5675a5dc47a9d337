/* One small tokenizer.json of each kind, with ' for each ". The fuzzer of texts uses them too. */
#ifndef Q8_TESTS_SAMPLE_TOKENIZERS_H
#define Q8_TESTS_SAMPLE_TOKENIZERS_H

#define SAMPLE_WORDPIECE                                                              \
    "{'added_tokens':[{'content':'[SEP]','special':true},{'content':'New York'},"     \
    "{'content':'<m>','special':true,'lstrip':true,'rstrip':true},"                   \
    "{'content':'bb','single_word':true}],"                                           \
    "'normalizer':{'type':'BertNormalizer','strip_accents':null},"                    \
    "'pre_tokenizer':{'type':'BertPreTokenizer'},"                                    \
    "'post_processor':{'type':'BertProcessing','cls':['[CLS]',1],'sep':['[SEP]',2]}," \
    "'model':{'max_input_chars_per_word':8,'vocab':{'[UNK]':0,'[CLS]':1,'[SEP]':2,"   \
    "'a':3,'b':4,'ab':5,'##a':6,'##b':7,'$':8,'\\u732b':9}}}"

/* It deletes U+200B, and maps U+3000 to a space, U+FB01 to "fi" and U+FF21 to "A". */
#define SAMPLE_CHARACTER_MAP                                                           \
    "bAAAAACcAwCAIAIAiwUAAAAAAIDjCAIA4hACAIAEAgCAOQAA77gCAAEAAICsAAIAgR0AAAMAAIChDQAA" \
    "BgAAgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAvNgCAAAgAGZpAEEA" \
    ""

#define SAMPLE_UNIGRAM                                                                          \
    "{'added_tokens':[{'content':'<s>','special':true}],"                                       \
    "'normalizer':{'type':'Sequence','normalizers':["                                           \
    "{'type':'Precompiled','precompiled_charsmap':'" SAMPLE_CHARACTER_MAP "'},"                 \
    "{'type':'Strip','strip_left':false,'strip_right':true},"                                   \
    "{'type':'Replace','pattern':{'Regex':' {2,}'},'content':' '}]},"                           \
    "'pre_tokenizer':{'type':'Metaspace','replacement':'_'},"                                   \
    "'post_processor':{'type':'TemplateProcessing','special_tokens':{'<s>':{'ids':[1]}},"       \
    "'single':[{'Sequence':{'id':'A','type_id':0}},{'SpecialToken':{'id':'<s>','type_id':0}}]," \
    "'pair':[{'Sequence':{'id':'B','type_id':2}},{'SpecialToken':{'id':'<s>','type_id':1}},"    \
    "{'Sequence':{'id':'A','type_id':0}}]},"                                                    \
    "'model':{'unk_id':0,'vocab':[['<unk>',0],['<s>',0],['_',-1],['a',-2],['b',-2.5],"          \
    "['aa',-3],['_a',-2.5],['ab',-15e-1],['fi',-2],['A',-2]]}}"

#define SAMPLE_BPE                                                                                \
    "{'added_tokens':[{'content':'<m>','lstrip':true}],"                                          \
    "'normalizer':{'type':'NFKC'},'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false}," \
    "'post_processor':{'type':'RobertaProcessing','cls':['<s>',0],'sep':['</s>',1],"              \
    "'add_prefix_space':false},"                                                                  \
    "'model':{'dropout':null,'unk_token':'?','vocab':{'<s>':0,'</s>':1,'?':2,'a':3,'b':4,'Ġ':5," \
    "'aa':6,'ab':7,'Ġa':8,'aab':9,'Ã':10,'¡':11,'Ã¡':12,'Ā':13},"                           \
    "'merges':['a b',['a','a'],'Ġ a','a ab','Ã ¡']}}"

#endif
